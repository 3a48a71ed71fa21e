from seqbayes.cli import main

main(prog_name="seqbayes")
