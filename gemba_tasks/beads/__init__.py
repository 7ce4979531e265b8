"""Work items: the model, the graph and the stores."""
