"""Built-in skills. They use only the public author API, and are off until a policy names them."""
