"""What turns events, results and figures into text for a terminal."""
