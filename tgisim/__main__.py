"""python -m tgisim."""

from tgisim.cli import main

main()
