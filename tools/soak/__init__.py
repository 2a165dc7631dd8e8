"""Mixed work on two brokers and three agents, under random faults, with an audit at the end."""
