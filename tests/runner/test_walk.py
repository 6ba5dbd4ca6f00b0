import os
import random

import pytest

from evalbot.runner import files


@pytest.mark.parametrize("seed", range(10))
def test_it_meets_each_entry_of_a_random_tree_once_and_after_its_folder(tmp_path, seed):
    chance = random.Random(seed)
    folders, parents = [tmp_path], {}
    for number in range(60):
        path = chance.choice(folders[-3:] if chance.random() < 0.7 else folders) / str(number)
        kind = chance.choice(["folder", "folder", "file", "link"])
        if kind == "folder":
            path.mkdir()
            folders.append(path)
        elif kind == "file":
            path.touch()
        else:
            path.symlink_to(chance.choice([*folders, tmp_path.parent]))
        parents[path.lstat().st_ino] = path.parent.stat().st_ino
    top = os.open(tmp_path, os.O_PATH)
    met = [status.st_ino for _, status in files.walk(top)]
    os.close(top)
    assert sorted(met[1:]) == sorted(parents)
    assert all(met.index(parent) < met.index(entry) for entry, parent in parents.items())
