"""The `ClientData` base class, its backends and its views."""
