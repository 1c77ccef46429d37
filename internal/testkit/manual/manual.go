// Package manual lets tests hold the manual to the code. Its own tests check the
// manual's links and the list of exported names.
package manual

import (
	"os"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"
)

// CheckSettings fails the test unless the section of page that is named after the
// type of defaults has a row for each of its fields and for no other, and gives
// each number and duration that is set in defaults as that field's default.
func CheckSettings(t *testing.T, page string, defaults any) {
	t.Helper()
	text, err := os.ReadFile(page)
	if err != nil {
		t.Fatal(err)
	}
	config := reflect.ValueOf(defaults)
	_, section, _ := strings.Cut(string(text), "## `"+config.Type().String()+"`")
	section, _, _ = strings.Cut(section, "\n## ")
	listed := map[string]string{} // the default of each field
	for line := range strings.Lines(section) {
		if cells := strings.Split(line, "|"); strings.HasPrefix(line, "| `") {
			for name := range strings.SplitSeq(cells[1], ",") {
				listed[strings.Trim(name, " `")] = strings.TrimSpace(cells[2])
			}
		}
	}
	checkFields(t, "", config, listed)
	for name := range listed {
		t.Errorf("%s lists %s, which %s does not have", page, name, config.Type())
	}
}

// checkFields deletes from listed each field that it finds.
func checkFields(t *testing.T, prefix string, config reflect.Value, listed map[string]string) {
	t.Helper()
	for field, value := range config.Fields() {
		name := prefix + field.Name
		stated, found := listed[name]
		delete(listed, name)
		switch {
		case !field.IsExported():
		case !found && value.Kind() == reflect.Struct:
			checkFields(t, name+".", value, listed)
		case !found:
			t.Errorf("the manual has no row for %s", name)
		case value.CanInt() && value.Int() != amount(stated):
			t.Errorf("the manual gives the default of %s as %q, and it is %v", name, stated, value)
		}
	}
}

// amount returns the number that text begins with, in bytes or nanoseconds, or else 0.
func amount(text string) int64 {
	match := regexp.MustCompile(`^(\d+(?:,\d{3})*) ?(ms|s|min|KiB|MiB)?\b`).FindStringSubmatch(text)
	if match == nil {
		return 0
	}
	units := map[string]int64{
		"": 1, "KiB": 1 << 10, "MiB": 1 << 20,
		"ms": int64(time.Millisecond), "s": int64(time.Second), "min": int64(time.Minute),
	}
	number, _ := strconv.ParseInt(strings.ReplaceAll(match[1], ",", ""), 10, 64) // it is all digits
	return number * units[match[2]]
}
