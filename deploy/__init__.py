"""What installs and monitors Spanlease. Only its checks are Python."""
