"""What is known of one domain. The rules in `policy` read and change it."""
