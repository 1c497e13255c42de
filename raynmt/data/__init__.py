"""From users' files to a prepared corpus."""
