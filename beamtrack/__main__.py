from beamtrack.cli import main

main()
