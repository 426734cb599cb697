from adpatch.commands.main import main

main()
