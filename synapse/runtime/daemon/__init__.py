"""The daemon: its one list of modules (`modules/`), their composition (`root`), and the process around them."""
