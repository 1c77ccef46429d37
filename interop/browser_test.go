package interop_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
)

// browser is one tab of a headless Chromium. Each of its methods fails the test.
type browser struct {
	t   *testing.T
	ctx context.Context
}

// startBrowser fails the test, when it ends, if the page threw an error or broke its content policy.
func startBrowser(t *testing.T) *browser {
	t.Helper()
	path, err := exec.LookPath("chromium")
	if err != nil {
		t.Fatalf("%v; interop/run installs it", err)
	}
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(path), chromedp.DisableGPU, chromedp.WSURLReadTimeout(patience),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("no-sandbox", os.Geteuid() == 0),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	ctx, stop := chromedp.NewExecAllocator(context.WithoutCancel(t.Context()), options...)
	ctx, closeTab := chromedp.NewContext(ctx)
	b := &browser{t, ctx}
	complaints := make(chan []string, 1)
	t.Cleanup(func() {
		closeTab()
		stop()
	})
	b.resize(1280, 800, "light")
	listening, stopListening := context.WithCancel(ctx)
	console := chromedp.Console(listening)
	go func() {
		var texts []string
		for message, err := range console {
			// Refusals that the page shows to its user are logged as failed loads too.
			if err == nil && !strings.HasPrefix(message.Text, "Failed to load resource") && (message.Type == chromedp.ConsoleException || message.Type == "error") {
				texts = append(texts, message.Text)
			}
		}
		complaints <- texts
	}()
	t.Cleanup(func() {
		stopListening()
		if texts := <-complaints; texts != nil {
			t.Errorf("the browser's console says: %q", texts)
		}
	})
	return b
}

// in returns the same tab for a subtest.
func (b *browser) in(t *testing.T) *browser { return &browser{t, b.ctx} }

func (b *browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	if err := chromedp.Do(b.ctx, steps...); err != nil {
		b.t.Fatal(err)
	}
}

// open loads the page afresh, also if only the fragment differs.
func (b *browser) open(url string) {
	b.t.Helper()
	b.do(chromedp.Navigate("about:blank"), chromedp.Navigate(url))
}

// reload loads the page again from the address that it has now.
func (b *browser) reload() {
	b.t.Helper()
	b.open(b.eval("location.href"))
}

func (b *browser) eval(expression string) string {
	b.t.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+expression+")"))
	if err != nil {
		b.t.Fatalf("%s: %v", expression, err)
	}
	return value
}

// expect compares the value of a JavaScript expression, as a string.
func (b *browser) expect(expression, want string) {
	b.t.Helper()
	if got := b.eval(expression); got != want {
		b.t.Errorf("%s is %q, want %q", expression, got, want)
	}
}

// shownTexts is an expression for the texts of the elements that match selector, with "|" between them.
func shownTexts(selector string) string {
	return fmt.Sprintf(`[...document.querySelectorAll(%q)].map(e => e.textContent).join("|")`, selector)
}

// awaitTexts waits until the elements that match selector have exactly these texts.
func (b *browser) awaitTexts(selector string, want ...string) {
	b.t.Helper()
	b.await("%s === %s", shownTexts(selector), strconv.QuoteToASCII(strings.Join(want, "|")))
}

// await waits until a JavaScript expression is true.
func (b *browser) await(format string, args ...any) {
	b.t.Helper()
	condition := fmt.Sprintf(format, args...)
	poll := chromedp.Poll[bool]("Boolean("+condition+")", chromedp.WithPollingInterval(20*time.Millisecond), chromedp.WithPollingTimeout(patience))
	if _, err := chromedp.Run(b.ctx, poll); err != nil {
		b.t.Fatalf("waiting for %s: %v\nThe page says:\n%.3000s", condition, err, b.eval("document.body.innerText"))
	}
}

// awaitText waits until some element that matches selector contains text.
func (b *browser) awaitText(selector, text string) {
	b.t.Helper()
	b.await("%s", containing(selector, text))
}

func containing(selector, text string) string {
	return fmt.Sprintf("[...document.querySelectorAll(%q)].find(e => e.textContent.includes(%s))", selector, strconv.QuoteToASCII(text))
}

// press moves the focus to the element and presses Enter, as a user without a mouse does.
func (b *browser) press(selector, text string) {
	b.t.Helper()
	b.await("(e => e && !e.ariaDisabled && (e.focus(), document.activeElement === e))(%s)", containing(selector, text))
	b.keys("\r")
}

// click clicks the middle of an element with the mouse. A count of 2 makes it the second click of a double one.
func (b *browser) click(selector string, count int) {
	b.t.Helper()
	box := fmt.Sprintf("(r => [r.x + r.width / 2, r.y + r.height / 2].join(' '))(document.querySelector(%q).getBoundingClientRect())", selector)
	var x, y float64
	if _, err := fmt.Sscan(b.eval(box), &x, &y); err != nil {
		b.t.Fatal(err)
	}
	b.do(chromedp.MouseClickXY(x, y, chromedp.ClickCount(count)))
}

// moveTo puts the browser in a time zone, or for "" back in the machine's.
func (b *browser) moveTo(zone string) {
	b.t.Helper()
	if _, err := chromedp.Call(b.ctx, emulation.SetTimezoneOverride, emulation.SetTimezoneOverrideParams{TimezoneID: zone}); err != nil {
		b.t.Fatal(err)
	}
}

// enter presses Enter as a keyboard does: unlike with keys, no character follows if the page cancels the key.
func (b *browser) enter() {
	b.t.Helper()
	key := input.DispatchKeyEventParams{Type: input.DispatchKeyEventTypeKeyDown, Key: "Enter", Code: "Enter", Text: "\r", WindowsVirtualKeyCode: '\r'}
	if _, err := chromedp.Call(b.ctx, input.DispatchKeyEvent, key); err != nil {
		b.t.Fatal(err)
	}
}

func (b *browser) keys(keys string) {
	b.t.Helper()
	b.do(chromedp.KeyEvent(keys))
}

// fill sets a form's control.
func (b *browser) fill(selector, value string) {
	b.t.Helper()
	b.await(`(e => e && (e.value = %s, e.dispatchEvent(new Event("change")), e.dispatchEvent(new Event("input"))))(document.querySelector(%q))`,
		strconv.QuoteToASCII(value), selector)
}

func (b *browser) resize(width, height int64, scheme string) {
	b.t.Helper()
	b.do(chromedp.EmulateViewport(width, height))
	media := emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}}
	if _, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, media); err != nil {
		b.t.Fatal(err)
	}
}

// look checks that the view fits a phone's width. If OTTLA_SCREENSHOTS names a
// directory, it saves the view there: wide and narrow, light and dark.
func (b *browser) look(name string) {
	b.t.Helper()
	dir := os.Getenv("OTTLA_SCREENSHOTS")
	schemes := []string{"light"} // Colours do not change a view's width.
	if dir != "" {
		schemes = []string{"dark", "light"}
	}
	for _, width := range []int64{360, 1280} {
		for _, scheme := range schemes {
			b.resize(width, 800, scheme)
			if over := b.eval("document.documentElement.scrollWidth > innerWidth"); over != "false" {
				b.t.Errorf("the view %s is wider than a window of %d pixels", name, width)
			}
			if dir == "" {
				continue
			}
			image, err := chromedp.Run(b.ctx, chromedp.CaptureScreenshot())
			if err == nil {
				err = os.WriteFile(filepath.Join(dir, fmt.Sprintf("%s-%d-%s.png", name, width, scheme)), image, 0o644)
			}
			if err != nil {
				b.t.Fatal(err)
			}
		}
	}
}
