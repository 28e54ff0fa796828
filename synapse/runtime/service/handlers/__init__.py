"""The handlers of the wire's operations, in a file for each subject."""
