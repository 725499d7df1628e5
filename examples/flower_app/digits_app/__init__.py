"""A Flower app in the usual form. Only two lines of `task.py` know where its data come from."""
