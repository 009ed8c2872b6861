"""The kinds of model that users build with ppshap."""
