package log

import (
	"errors"
	"fmt"

	"github.com/ottla/ottla/broker/internal/vfs"
	"github.com/ottla/ottla/protocol"
)

// ErrNoLog is Open's error for a directory that has only files of other kinds. It is left untouched.
var ErrNoLog = errors.New("the directory holds no log")

// ErrUnidentified is Open's error for a directory with no topic id and a segment
// that is not whole. It may be a new log after a power cut, or nothing of ours, so nothing is cut.
var ErrUnidentified = errors.New("the directory has no topic id, and a file in it is not a whole segment")

// Error is a refusal with the code and the message that a client should get.
type Error struct {
	Code    protocol.Error
	Message string
	// Records are those of a refused batch that are at fault, in order.
	Records []RecordError
	cause   error
}

// RecordError is what is wrong with one record. Only the first few of a batch have a message.
type RecordError struct {
	Index   int32
	Message string
}

func (e *Error) Error() string { return e.Message }

// Unwrap returns the code, and the cause if there is one.
func (e *Error) Unwrap() []error {
	if e.cause == nil {
		return []error{e.Code}
	}
	return []error{e.Code, e.cause}
}

func refuse(code protocol.Error, format string, args ...any) *Error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// StorageError returns cause as an *Error with the code ErrKafkaStorageError, unless it holds an *Error already.
func StorageError(cause error) error {
	if err, ok := errors.AsType[*Error](cause); ok {
		return err
	}
	return &Error{Code: protocol.ErrKafkaStorageError, Message: cause.Error(), cause: cause}
}

// DamageError is a place in a segment file that does not hold the batch it should.
type DamageError struct {
	File     string
	Position int64
	Reason   string

	overlaps   bool  // The segment before reaches into this one's range.
	cutShort   bool  // The file ends inside the batch.
	lastOffset int64 // lastOffset is that of the batch that is cut short, or -1 if its header is.
}

func (e *DamageError) Error() string {
	if e.overlaps {
		return fmt.Sprintf("%s overlaps another segment: %s; stop the broker and move away the one that does not belong", e.File, e.Reason)
	}
	return fmt.Sprintf("%s is damaged at position %d: %s; restore the file, or stop the broker and cut the file to %d bytes to give up its records from there on",
		e.File, e.Position, e.Reason, e.Position)
}

func asDamage(err error) *DamageError {
	damage, _ := errors.AsType[*DamageError](err)
	return damage
}

// MayPass reports whether an error of Open or Recover came from the disk or the system, and not from what the files hold.
func MayPass(err error) bool {
	return !errors.Is(err, ErrNoLog) && !errors.Is(err, ErrUnidentified) && !errors.Is(err, errRecordsLost) && asDamage(err) == nil
}

// breaksDisk tells a failing disk from a full one, from a damaged file and from a refusal.
func breaksDisk(err error) bool {
	_, refusal := errors.AsType[*Error](err)
	return !refusal && MayPass(err) && !vfs.IsExhausted(err)
}

// errRecordsLost means that a failure did not pass without a trace. Only a start tells the cluster of such a loss.
var errRecordsLost = errors.New("the failure has cost it records")
