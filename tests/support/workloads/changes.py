"""Changes two trees of files in the ways that `changes.json` lists. A workload, and a program:

changes.py plant OWNER FOLDER TREE...   makes the trees, and opens the folder to all
changes.py describe TREE...             prints all that there is to them
changes.py change TREE...               changes them, and prints what came of it
"""

import errno
import json
import mmap
import os
import shutil
import socket
import stat
import sys

FOLDERS = ["a", "a/b", "shared", "shared/deep"]
FILES = ["f", "a/f", "a/b/f", "a/b/g", "shared/f", "shared/deep/f"]
PATHS = [*FOLDERS, *FILES, *FILES, "link", "new", "a/new", "a/b/new", "shared/new", "new/new"]
#: A group that a user namespace does not know, as that of a lab's shared folder.
LAB = 4242


def plant(owner, folder, *trees):
    os.chmod(folder, 0o755)
    for tree in trees:
        for name in ["", *FOLDERS, *FILES]:
            path = os.path.join(tree, name)
            if name in FILES:
                write(path, "w", name * 9)
            else:
                os.mkdir(path)
            os.chown(path, int(owner), LAB if name.startswith("shared") else int(owner))
        os.symlink("a/f", f"{tree}/link")
        os.lchown(f"{tree}/link", int(owner), int(owner))


def describe(*trees, exactly=True):
    lines = []
    for tree in trees:
        for folder, folders, files in os.walk(tree):
            for path in [folder, *(f"{folder}/{name}" for name in folders + files)]:
                found = os.lstat(path)
                line = [trees.index(tree), os.path.relpath(path, tree), found.st_mode]
                if stat.S_ISREG(found.st_mode):
                    with open(path, "rb") as file:
                        line += [file.read(), os.listxattr(path), found.st_mtime == 7]
                if exactly:
                    line += [found.st_mtime_ns, found.st_ctime_ns, found.st_nlink, found.st_gid]
                lines.append(repr(line))
    return "\n".join(sorted(lines))


def write(path, mode, text="toy"):
    with open(path, mode) as file:
        file.write(text)


def opened(path, flags, work):
    fd = os.open(path, flags)
    try:
        work(fd)
    finally:
        os.close(fd)


def through_a_link(path, _):
    link = os.path.join(os.environ.get("SAVECHECK_DIR", "plain"), "way-out")
    os.symlink(os.path.abspath(path), link)
    try:
        write(link, "w")
    finally:
        os.remove(link)


def through_a_hard_link(path, _):
    link = os.path.join(os.environ["TMPDIR"], f"linked-{os.getpid()}")
    os.link(path, link)
    write(link, "w")


def from_its_folder(path, work):
    folder, name = os.path.split(path)
    opened(folder, os.O_RDONLY, lambda fd: work(name, fd))


def store(fd):
    with mmap.mmap(fd, 0) as mapped:
        mapped[0] = ord("#")


def bind(path, _):
    with socket.socket(socket.AF_UNIX) as own:
        own.bind(path)


def in_a_child(path, _):
    folder, name = os.path.split(path)
    if os.system(f"cd {folder} 2>&- && echo child 2>&- >> {name}"):
        raise OSError(errno.ECHILD, "")


WAYS = [
    lambda path, _: write(path, "w"),
    lambda path, _: write(path, "a"),
    lambda path, _: write(path, "x"),
    lambda path, _: os.truncate(path, 2),
    lambda path, _: opened(path, os.O_RDONLY | os.O_TRUNC, id),
    lambda path, _: opened(path, os.O_RDWR, store),
    lambda path, _: opened(path, os.O_RDONLY, lambda fd: write(f"/proc/self/fd/{fd}", "a")),
    lambda path, _: opened(path, os.O_RDONLY, lambda fd: os.fchmod(fd, 0o700)),
    lambda path, _: opened(path, os.O_RDONLY, lambda fd: os.utime(fd, (7, 7))),
    lambda path, _: os.chmod(path, 0o750),
    lambda path, _: os.utime(path, (7, 7)),
    lambda path, _: os.setxattr(path, "user.toy", b"1"),
    lambda path, _: os.remove(path),
    lambda path, _: shutil.rmtree(path),
    lambda path, _: os.makedirs(path),
    lambda path, _: os.symlink("f", path),
    lambda path, _: from_its_folder(path, lambda name, fd: os.remove(name, dir_fd=fd)),
    os.rename,
    os.rename,
    lambda path, other: os.link(path, other, follow_symlinks=False),
    through_a_link,
    through_a_hard_link,
    bind,
    in_a_child,
]


def change(*trees):
    lines = []
    with open("changes.json") as file:
        changes = json.load(file)
    for way, *numbers in changes:
        # Only root's overlay can span the mounts that lie between the trees.
        chosen = numbers if os.geteuid() == 0 else numbers[:1] * 2
        paths = [f"{trees[t % 2]}/{PATHS[n // 2 % len(PATHS)]}" for t, n in zip(chosen, numbers)]
        try:
            WAYS[way % len(WAYS)](*paths)
        except (OSError, ValueError) as error:
            lines.append(f"{way % len(WAYS)} {numbers} fails: {type(error).__name__}")
    seen = "\n".join([*lines, describe(*trees, exactly=False)])
    if "EXPECTED" in os.environ:
        with open(os.environ["EXPECTED"]) as file:
            difference = set(file.read().splitlines()) ^ set(seen.splitlines())
        assert not difference, sorted(difference)
    return seen


def state(version):
    return str(version)


def save(state, dir):
    change(*os.environ["TREES"].split())
    (dir / "t").write_text(state)
    os.replace(dir / "t", dir / "m")


def load(dir):
    return (dir / "m").read_text()


if __name__ == "__main__":
    print({"plant": plant, "describe": describe, "change": change}[sys.argv[1]](*sys.argv[2:]))
