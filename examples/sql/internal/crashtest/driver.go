package crashtest

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"

	"modernc.org/sqlite"
)

// AfterCommit names the step that follows a transaction's commit.
const AfterCommit = "after commit"

// Open opens a SQLite database that calls step before and after each statement
// and commit. An error of step is what that call returns, whatever it has done.
func Open(file string, step func(name string) error) *sql.DB {
	// A killed process loses nothing that it has written, so the tests need not wait for the disk.
	return sql.OpenDB(connector{file + "?_txlock=immediate&_pragma=busy_timeout(10000)&_pragma=synchronous(off)", step})
}

type stepper func(name string) error

func around[T any](step stepper, name string, call func() (T, error)) (result T, err error) {
	if err := step("before " + name); err != nil {
		return result, err
	}
	result, err = call()
	return result, errors.Join(err, step("after "+name))
}

type connector struct {
	source string
	step   stepper
}

func (c connector) Driver() driver.Driver { return &sqlite.Driver{} }

func (c connector) Connect(context.Context) (driver.Conn, error) {
	opened, err := c.Driver().Open(c.source)
	if err != nil {
		return nil, err
	}
	return conn{opened.(sqliteConn), c.step}, nil
}

type sqliteConn interface {
	driver.Conn
	driver.ConnBeginTx
	driver.ExecerContext
	driver.QueryerContext
}

type conn struct {
	sqliteConn
	step stepper
}

func (c conn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	return around(c.step, "exec", func() (driver.Result, error) { return c.sqliteConn.ExecContext(ctx, query, args) })
}

func (c conn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	return around(c.step, "query", func() (driver.Rows, error) { return c.sqliteConn.QueryContext(ctx, query, args) })
}

func (c conn) BeginTx(ctx context.Context, options driver.TxOptions) (driver.Tx, error) {
	begun, err := c.sqliteConn.BeginTx(ctx, options)
	return tx{begun, c.step}, err
}

type tx struct {
	driver.Tx
	step stepper
}

func (t tx) Commit() error {
	_, err := around(t.step, "commit", func() (struct{}, error) { return struct{}{}, t.Tx.Commit() })
	return err
}
