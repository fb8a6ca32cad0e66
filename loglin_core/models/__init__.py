"""The models. Each joins features, a kernel and a way of training."""
