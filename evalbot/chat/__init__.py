"""Message in, reply out: commands, input repair, paging and fairness. No sockets."""
