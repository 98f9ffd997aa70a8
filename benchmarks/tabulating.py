"""Markdown tables, which every benchmark prints."""


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def show(tables):
    for title, text in tables.items():
        print(f"### {title}\n\n{text}\n", flush=True)
