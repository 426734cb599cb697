from adpatch.cli import main

main()
