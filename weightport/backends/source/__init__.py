"""Writing Python source, whatever the framework."""
