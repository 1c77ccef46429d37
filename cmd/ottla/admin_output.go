package main

import (
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"

	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/cmd/ottla/internal/output"
)

// show prints a slice of structs as a table, and returns failure, of which rows are the remains.
func show[T any](inv *invocation, rows []T, failure error) error {
	return inv.print(output.List(rows), len(rows), failure, func(w io.Writer) error { return output.WriteTable(w, reflect.ValueOf(rows)) })
}

// showEach is show for structs that hold tables of their own.
func showEach[T any](inv *invocation, items []T, failure error) error {
	return inv.print(output.List(items), len(items), failure, func(w io.Writer) (err error) {
		for i := 0; i < len(items) && err == nil; i++ {
			if i > 0 {
				fmt.Fprintln(w)
			}
			err = output.WriteDetails(w, reflect.ValueOf(items[i]))
		}
		return err
	})
}

// print prints nothing if everything failed, which an empty list would belie.
func (inv *invocation) print(value any, count int, failure error, forPeople func(io.Writer) error) error {
	switch {
	case count == 0 && failure != nil:
		return failure
	case inv.json:
		return errors.Join(failure, output.WriteJSON(inv.cmd.OutOrStdout(), value))
	}
	return errors.Join(failure, forPeople(inv.cmd.OutOrStdout()))
}

// preview shows what a change will do, before the question. With --json it goes
// to standard error, so that standard output stays one document.
func preview[T any](inv *invocation, rows []T) error {
	if !inv.json {
		return show(inv, rows, nil)
	} else if inv.yes {
		return nil
	}
	return output.WriteTable(inv.cmd.ErrOrStderr(), reflect.ValueOf(rows))
}

// reportChange says what became of each thing in a change, and returns its error.
func reportChange[T any](inv *invocation, verb string, things []T, err error) error {
	type outcome struct {
		Name  string `json:"name"`
		OK    bool   `json:"ok"`
		Error string `json:"error,omitempty"`
	}
	parts, partial := errors.AsType[*admin.Error](err)
	if err != nil && !partial {
		return err
	}
	var outcomes []outcome
	for _, thing := range things {
		o := outcome{Name: fmt.Sprint(thing), OK: true}
		if partial && parts.Failed[o.Name] != nil {
			o.OK, o.Error = false, parts.Failed[o.Name].Error()
		}
		outcomes = append(outcomes, o)
	}
	return inv.print(output.List(outcomes), len(outcomes), err, func(w io.Writer) (err error) {
		for _, o := range outcomes {
			if o.OK {
				_, err = fmt.Fprintln(w, verb, output.Printable(o.Name))
			}
		}
		return err
	})
}

// ignoreFailures takes the things that failed for one cause out of a change and its error.
func ignoreFailures(names []string, err, cause error) ([]string, error) {
	parts, ok := errors.AsType[*admin.Error](err)
	if !ok {
		return names, err
	}
	rest := &admin.Error{Op: parts.Op, Failed: map[string]error{}}
	names = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return errors.Is(parts.Failed[name], cause) })
	for name, err := range parts.Failed {
		if !errors.Is(err, cause) {
			rest.Failed[name] = err
		}
	}
	if len(rest.Failed) == 0 {
		return names, nil
	}
	return names, rest
}

// abbreviate names a few things for a question.
func abbreviate(names []string) string {
	const shown = 10
	if len(names) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return strings.Join(names, ", ")
}

func counted[N int | int64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
