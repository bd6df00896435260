from oneshot_fl.cli import app

app(prog_name="oneshot-fl")
