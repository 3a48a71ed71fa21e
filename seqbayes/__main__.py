from seqbayes_command import main

main(prog_name="seqbayes")
