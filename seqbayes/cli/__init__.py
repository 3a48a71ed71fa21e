"""What the command line does. Its arguments and help are declared in `seqbayes_command`."""
