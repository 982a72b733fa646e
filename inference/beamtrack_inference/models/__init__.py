"""One folder for each family of models. `core/kinds.py` names their entry points."""
