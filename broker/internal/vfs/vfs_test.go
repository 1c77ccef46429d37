package vfs_test

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ottla/ottla/broker/internal/vfs"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func onEachDisk(t *testing.T, test func(t *testing.T, disk vfs.FS, dir string)) {
	t.Run("os", func(t *testing.T) { test(t, vfs.OS(), t.TempDir()) })
	t.Run("nosync", func(t *testing.T) { test(t, vfs.NoSync(vfs.OS()), t.TempDir()) })
	t.Run("mem", func(t *testing.T) {
		disk := vfs.NewMem()
		check(disk.MkdirAll("/a/b"))
		test(t, disk, "/a/b")
	})
}

func TestFilesReadWriteAndTruncate(t *testing.T) {
	onEachDisk(t, func(t *testing.T, disk vfs.FS, dir string) {
		name := filepath.Join(dir, "file")
		if _, err := disk.Open(name); !errors.Is(err, fs.ErrNotExist) {
			t.Fatalf("Open of a missing file: %v", err)
		}
		check(vfs.ReplaceFile(disk, name, []byte("hello world")))
		file := must(disk.Open(name))
		check(file.Truncate(5))
		must(file.WriteAt([]byte("!"), 7))
		buffer := make([]byte, 20)
		if n, err := file.ReadAt(buffer, 1); string(buffer[:n]) != "ello\x00\x00!" || !errors.Is(err, io.EOF) {
			t.Errorf("ReadAt = %q, %v", buffer[:n], err)
		}
		check(file.Close())
		if info := must(disk.Stat(name)); info.Size != 8 || info.IsDir {
			t.Errorf("Stat = %+v", info)
		}
		check(must(disk.Create(name)).Close())
		if data := must(vfs.ReadFile(disk, name)); len(data) != 0 {
			t.Errorf("Create left %q", data)
		}
	})
}

func TestDirectoryIsRenamedUnderAnOpenReader(t *testing.T) {
	onEachDisk(t, func(t *testing.T, disk vfs.FS, dir string) {
		from, to := filepath.Join(dir, "from"), filepath.Join(dir, "to")
		check(disk.MkdirAll(from))
		check(vfs.WriteFile(disk, filepath.Join(from, "file"), []byte("x")))
		file := must(disk.Open(filepath.Join(from, "file")))
		check(disk.Rename(from, to))
		must(file.ReadAt(make([]byte, 1), 0))
		check(file.Close())
		check(vfs.RemoveAll(disk, to))
		if left := must(disk.ReadDir(dir)); len(left) != 0 {
			t.Errorf("left behind: %v", left)
		}
	})
}

func TestLockKeepsOutASecondHolder(t *testing.T) {
	onEachDisk(t, func(t *testing.T, disk vfs.FS, dir string) {
		name := filepath.Join(dir, ".lock")
		lock := must(disk.Lock(name))
		if _, err := disk.Lock(name); !errors.Is(err, vfs.ErrLocked) {
			t.Errorf("second Lock: %v", err)
		}
		check(lock.Close())
		check(must(disk.Lock(name)).Close())
	})
}

func TestMemRefusesWhatWindowsRefuses(t *testing.T) {
	disk := vfs.NewMem()
	must(disk.Create("open"))
	if disk.Remove("open") == nil || vfs.SwapFile(disk, "open", nil) == nil {
		t.Error("an open file was removed or replaced")
	}
}

func TestFullMemCutsAWriteShort(t *testing.T) {
	disk := vfs.NewMem()
	disk.SetCapacity(3)
	file := must(disk.Create("file"))
	if n, err := file.WriteAt([]byte("hello"), 0); n != 3 || !vfs.IsFull(err) {
		t.Errorf("WriteAt = %d, %v", n, err)
	}
	check(file.Truncate(0))
	must(file.WriteAt([]byte("hi"), 0))
}

func halfSyncedDisk() *vfs.Mem {
	disk := vfs.NewMem()
	check(vfs.ReplaceFile(disk, "file", []byte("synced")))
	must(must(disk.Open("file")).WriteAt(bytes.Repeat([]byte("x"), 500), 6))
	check(vfs.SwapFile(disk, "unlisted", []byte("whole")))
	return disk
}

func TestCrashKeepsWhatWasSyncedAndTearsTheRest(t *testing.T) {
	seen := map[string]bool{}
	for seed := range uint64(100) {
		// The kill in between must not make anything durable.
		disk := halfSyncedDisk().Kill().Crash(seed)
		data := string(must(vfs.ReadFile(disk, "file")))
		if again := must(vfs.ReadFile(halfSyncedDisk().Crash(seed), "file")); string(again) != data {
			t.Fatalf("seed %d does not repeat", seed)
		}
		switch tail, ok := strings.CutPrefix(data, "synced"); {
		case !ok:
			t.Fatalf("seed %d lost synced bytes: %q", seed, data)
		case strings.Contains(tail, "\x00"):
			seen["hole"] = true
		case tail == "":
			seen["lost"] = true
		case len(tail) < 500:
			seen["cut"] = true
		}
		if data, err := vfs.ReadFile(disk, "unlisted"); errors.Is(err, fs.ErrNotExist) {
			seen["entry lost"] = true
		} else if string(data) != "whole" {
			t.Fatalf("seed %d tore a swapped file: %q, %v", seed, data, err)
		}
	}
	if len(seen) != 4 {
		t.Errorf("saw only these losses: %v", seen)
	}
}

func TestCrashCanUndoOverwritesAndTruncation(t *testing.T) {
	seen := map[string]bool{}
	for seed := range uint64(30) {
		disk := vfs.NewMem()
		check(vfs.ReplaceFile(disk, "file", []byte("abcdef")))
		file := must(disk.Open("file"))
		must(file.WriteAt([]byte("XX"), 1))
		check(file.Truncate(2))
		must(file.WriteAt([]byte("YY"), 2))
		seen[string(must(vfs.ReadFile(disk.Kill().Crash(seed), "file")))] = true
	}
	if !seen["abcdef"] || !seen["aXYY"] {
		t.Errorf("want the old and the new content among %v", seen)
	}
}

func TestKillLosesNothingAndFreesLocks(t *testing.T) {
	old := halfSyncedDisk()
	must(old.Lock(".lock"))
	disk := old.Kill()
	must(disk.Lock(".lock"))
	if data := must(vfs.ReadFile(disk, "file")); len(data) != 506 {
		t.Errorf("%d bytes are left of 506", len(data))
	}
	if vfs.WriteFile(old, "file", nil) == nil {
		t.Error("the killed process can still write")
	}
}

func TestCrashKeepsSyncedBytesBeyondAnOverwrite(t *testing.T) {
	for seed := range uint64(30) {
		disk := vfs.NewMem()
		check(vfs.ReplaceFile(disk, "file", []byte("abcdef")))
		must(must(disk.Open("file")).WriteAt([]byte("XX"), 1))
		if data := string(must(vfs.ReadFile(disk.Crash(seed), "file"))); len(data) != 6 || data[3:] != "def" {
			t.Fatalf("seed %d left %q", seed, data)
		}
	}
}
