from vitag_tools.cli import main

main()
