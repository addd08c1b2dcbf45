from skillward.cli import main

main(prog_name="skillward")
