import sys


def main(name: str | None = None) -> None:
    try:
        from finetune import cli
    except KeyboardInterrupt:
        print("Stopped.", file=sys.stderr)
        sys.exit(130)
    cli.main(prog_name=name)


if __name__ == "__main__":
    main("finetune")
