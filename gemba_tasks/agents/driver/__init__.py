"""What Managed agents share: a driver that runs in the pane, and the provider that commands it."""
