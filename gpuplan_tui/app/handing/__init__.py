"""What a tab hands out: its command and its report."""
