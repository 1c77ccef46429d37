package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"log/slog"
	"path/filepath"
	"slices"

	"github.com/ottla/ottla/broker/internal/vfs"
)

// The journal is one file: the magic, a format version (u32), then a record
// for each write. A record is the length of its payload, the payload's CRC-32C
// and a CRC-32C of those eight bytes (u32 each), then the payload: for each
// entry its version (u64, 0 deletes), key length and value length (u32 each),
// key and value. Integers are big-endian.
//
// Each record is synced before the next is written, so only the last can be
// torn. A bad record with a good one after it is damage, and is refused.
//
// Zeros follow the records. They hold room on the disk, so that when it is full
// the broker can still start and delete a topic.
const (
	journalMagic     = "ottla-store\n"
	journalVersion   = 1
	fileHeaderSize   = len(journalMagic) + 4
	recordHeaderSize = 12
	entryHeaderSize  = 16

	// A journal below this size is not worth rewriting.
	minRewriteSize = 256 << 10
	minReserve     = 32 << 10
)

type journal struct {
	fs       vfs.FS
	logger   *slog.Logger
	path     string
	lock     io.Closer
	file     vfs.File // file is nil when it must be opened, and its tail checked, before the next append.
	size     int64    // size is where the whole records end.
	torn     int64    // torn counts the bytes behind size that may not be zeros.
	reserved int64    // reserved is the size of the file.
}

func openJournal(disk vfs.FS, dir string, logger *slog.Logger, apply func(Entry)) (*journal, error) {
	if err := disk.MkdirAll(dir); err != nil {
		return nil, err
	}
	lock, err := disk.Lock(filepath.Join(dir, ".lock"))
	if err != nil {
		return nil, err
	}
	j := &journal{fs: disk, logger: logger, path: filepath.Join(dir, "journal"), lock: lock}
	// The directory comes first, and so covers a file from its creation until it is private itself.
	for _, name := range []string{dir, filepath.Join(dir, ".lock"), j.path, j.path + vfs.TempSuffix} {
		j.makePrivate(name)
	}
	if err := j.load(apply); err != nil {
		return nil, errors.Join(err, j.close())
	}
	return j, nil
}

// makePrivate keeps other users from the SCRAM credentials. It only warns of a failure, as some
// file systems have no permissions, and the store may belong to another member of the broker's group.
func (j *journal) makePrivate(name string) {
	if err := j.fs.MakePrivate(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
		j.logger.Warn("other users may be able to read the cluster store, which holds credentials; make the broker's user its owner", "error", err)
	}
}

func (j *journal) load(apply func(Entry)) error {
	data, err := vfs.ReadFile(j.fs, j.path)
	if errors.Is(err, fs.ErrNotExist) {
		return j.create()
	} else if err != nil {
		return err
	}
	if len(data) < fileHeaderSize || !bytes.HasPrefix(data, []byte(journalMagic)) {
		return fmt.Errorf("%s is not the journal of a cluster store", j.path)
	}
	if version := binary.BigEndian.Uint32(data[len(journalMagic):]); version != journalVersion {
		return fmt.Errorf("%s has format version %d and this broker reads version %d; use a newer broker", j.path, version, journalVersion)
	}
	at := fileHeaderSize
	for {
		payload, ok := recordAt(data[at:])
		if !ok {
			break
		}
		if !decodeEntries(payload, apply) {
			return j.damaged(at)
		}
		at += recordHeaderSize + len(payload)
	}
	torn := len(bytes.TrimRight(data[at:], "\x00"))
	for later := at + 1; later < at+torn; later++ {
		if _, ok := recordAt(data[later:]); ok {
			return j.damaged(at)
		}
	}
	if torn > 0 {
		j.logger.Warn("dropping an unfinished write at the end of the cluster store", "file", j.path, "position", at, "bytes", torn)
	}
	j.size, j.torn = int64(at), int64(torn)
	return j.reopen()
}

// create first makes the path to the journal durable, since any part of it may be new.
func (j *journal) create() error {
	for dir := filepath.Dir(j.path); dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		// A directory that we may not read is not one that we made.
		if err := j.fs.SyncDir(filepath.Dir(dir)); err != nil && !errors.Is(err, fs.ErrPermission) {
			return err
		}
	}
	return j.rewrite(nil)
}

func (j *journal) damaged(position int) error {
	return fmt.Errorf("%s is damaged at byte %d; restore it, or move it away to rebuild the topics from the log directories", j.path, position)
}

// reopen makes the file, and the directory's entry for it, hold only whole records and zeros.
func (j *journal) reopen() error {
	file, err := j.fs.Open(j.path)
	if err != nil {
		return err
	}
	j.reserved, err = file.Size()
	if torn := min(j.torn, j.reserved-j.size); err == nil && torn > 0 {
		_, err = file.WriteAt(make([]byte, torn), j.size)
	}
	if err := errors.Join(err, file.Sync(), j.fs.SyncDir(filepath.Dir(j.path))); err != nil {
		return errors.Join(err, file.Close())
	}
	j.file, j.torn = file, 0
	return nil
}

func (j *journal) append(entries []Entry) error {
	if j.file == nil {
		if err := j.reopen(); err != nil {
			return err
		}
	}
	record := appendRecord(nil, entries)
	_, err := j.file.WriteAt(record, j.size)
	if err == nil {
		err = j.file.Sync()
	}
	if err != nil {
		j.torn = int64(len(record))
		return errors.Join(err, j.closeFile(), j.reopen())
	}
	j.size += int64(len(record))
	j.reserved = max(j.reserved, j.size)
	return nil
}

// reserve keeps room to write every entry once more, as a start does, if the disk has it.
func (j *journal) reserve(liveSize int64) {
	need := max(minReserve, liveSize)
	if j.file != nil && j.reserved < j.size+need {
		written, _ := j.file.WriteAt(make([]byte, j.size+2*need-j.reserved), j.reserved)
		j.reserved += int64(written)
	}
}

// mostlyGarbage spaces rewrites so that their cost for each write is constant.
func (j *journal) mostlyGarbage(liveSize int64) bool {
	return j.size > max(minRewriteSize, 4*liveSize)
}

// rewrite replaces the journal with one that holds only entries.
func (j *journal) rewrite(entries []Entry) error {
	data := binary.BigEndian.AppendUint32([]byte(journalMagic), journalVersion)
	for chunk := range slices.Chunk(entries, 1024) {
		data = appendRecord(data, chunk)
	}
	// An empty record comes last, so that damage to the others is not taken for a torn write.
	data = appendRecord(data, nil)

	// Windows cannot rename a file over an open one.
	if err := j.closeFile(); err != nil {
		return err
	}
	if err := vfs.SwapFile(j.fs, j.path, data); err != nil {
		return err
	}
	j.makePrivate(j.path)
	j.size, j.torn = int64(len(data)), 0
	return j.reopen()
}

func (j *journal) closeFile() error {
	file := j.file
	if file == nil {
		return nil
	}
	j.file = nil
	return file.Close()
}

// eraseRefused makes sure that no record of a failed append is left. A start would take a whole one for a change that was made.
func (j *journal) eraseRefused() error {
	if j.torn == 0 {
		return nil
	}
	return j.reopen()
}

func (j *journal) close() error { return errors.Join(j.eraseRefused(), j.closeFile(), j.lock.Close()) }

func checksum(data []byte) uint32 { return crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli)) }

func encodedSize(e Entry) int64 { return int64(entryHeaderSize + len(e.Key) + len(e.Value)) }

func appendRecord(dst []byte, entries []Entry) []byte {
	be := binary.BigEndian
	start := len(dst)
	dst = append(dst, make([]byte, recordHeaderSize)...)
	for _, e := range entries {
		dst = be.AppendUint64(dst, uint64(e.Version))
		dst = be.AppendUint32(be.AppendUint32(dst, uint32(len(e.Key))), uint32(len(e.Value)))
		dst = append(append(dst, e.Key...), e.Value...)
	}
	header, payload := dst[start:], dst[start+recordHeaderSize:]
	be.PutUint32(header, uint32(len(payload)))
	be.PutUint32(header[4:], checksum(payload))
	be.PutUint32(header[8:], checksum(header[:8]))
	return dst
}

// recordAt returns the payload of the record that data begins with, if that is whole.
func recordAt(data []byte) (payload []byte, ok bool) {
	be := binary.BigEndian
	if len(data) < recordHeaderSize || be.Uint32(data[8:]) != checksum(data[:8]) ||
		int64(be.Uint32(data)) > int64(len(data)-recordHeaderSize) {
		return nil, false
	}
	payload = data[recordHeaderSize:][:be.Uint32(data)]
	return payload, be.Uint32(data[4:]) == checksum(payload)
}

func decodeEntries(payload []byte, apply func(Entry)) bool {
	be := binary.BigEndian
	for len(payload) >= entryHeaderSize {
		keySize, valueSize := int64(be.Uint32(payload[8:])), int64(be.Uint32(payload[12:]))
		body := payload[entryHeaderSize:]
		if keySize+valueSize > int64(len(body)) {
			return false
		}
		apply(Entry{Key: string(body[:keySize]), Value: bytes.Clone(body[keySize:][:valueSize]), Version: Version(be.Uint64(payload))})
		payload = body[keySize+valueSize:]
	}
	return len(payload) == 0
}
