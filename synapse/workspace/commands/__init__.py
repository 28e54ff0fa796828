"""Running commands: jobs, their output, and the supervisor process that ends them."""
