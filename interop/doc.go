// Package interop holds Ottla's tests with software that its authors did not
// write. It is a module of its own, so that those peers stay out of users'
// go.sum. The script beside this file installs them and runs the tests.
package interop
