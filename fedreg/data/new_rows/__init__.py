"""Reading further rows as the training rows were read: to predict for, or for the server."""
