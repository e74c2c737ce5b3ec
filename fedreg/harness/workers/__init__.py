"""The processes that runs train in, and the scheduler that keeps them busy."""
