"""What the app keeps from one start to the next."""
