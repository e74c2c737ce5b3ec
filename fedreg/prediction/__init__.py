"""Using a trained model: what a run saves for that, reading new rows, and scoring them."""
