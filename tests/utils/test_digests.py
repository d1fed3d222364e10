import hashlib
import os

from expframe.utils import digests


def test_a_file_is_read_once_and_again_after_any_write(tmp_path, monkeypatch):
    monkeypatch.setattr(digests, "_SETTLING_NS", -(10**9))
    (file := tmp_path / "a.bin").write_bytes(b"one")
    reads, hash_file = [], digests._hash_file
    monkeypatch.setattr(digests, "_hash_file", lambda *given: reads.append(1) or hash_file(*given))
    for _ in range(2):
        assert digests.file_digests([file]) == {str(file): hashlib.sha256(b"one").hexdigest()[:16]}
    assert (len(reads), list(tmp_path.iterdir())) == (1, [file])

    before = file.stat()
    while file.stat().st_ctime_ns == before.st_ctime_ns:
        file.write_bytes(b"two")
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert digests.file_digests([file]) == {str(file): hashlib.sha256(b"two").hexdigest()[:16]}
