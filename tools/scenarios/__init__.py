"""The examples, run across an emulated WAN in which a path is cut."""
