package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/twmb/franz-go/pkg/kadm"
	"golang.org/x/sync/errgroup"

	"github.com/ottla/ottla/interop/ottlaproc"
)

func init() {
	register("page", "the web page's first view of a cluster with 2,000 topics and 1,000 groups", runPage)
}

const pagePartitions = 3

func runPage(ctx context.Context, e *env) error {
	topics, groups := e.size(2000, 40), e.size(1000, 20)
	c, err := e.startCluster(ctx)
	if err != nil {
		return err
	}
	if err := c.addTopicsAndGroups(ctx, topics, groups); err != nil {
		return err
	}
	views := map[string]func(ctx context.Context, url string) (time.Duration, error){
		"its data alone": func(ctx context.Context, url string) (time.Duration, error) { return timePageData(ctx, url, groups) },
	}
	if chromium, err := exec.LookPath("chromium"); err == nil {
		views["Chromium"] = func(ctx context.Context, url string) (time.Duration, error) {
			return timeFirstView(ctx, chromium, url, groups)
		}
	} else if !e.quick {
		return err
	}
	binary, err := e.ottlaBinary(ctx)
	if err != nil {
		return err
	}
	found := results{}
	for range e.size(e.rounds, 1) {
		for name, view := range views {
			// Each view has a server of its own, so that none finds a connection open.
			web, err := ottlaproc.StartWeb(ctx, binary, "--brokers", strings.Join(c.addrs, ","))
			if err != nil {
				return err
			}
			took, err := view(ctx, web.Addrs()[0])
			if err := errors.Join(err, web.Close()); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			found.add("first view", name, figures{{"ms", took.Seconds() * 1e3}})
		}
	}
	e.printf("`ottla web` on %s, with %d topics of %d partitions, and %d groups that each read two topics\n", c.name, topics, pagePartitions, groups)
	found.print(e)
	return nil
}

func (c *cluster) addTopicsAndGroups(ctx context.Context, topics, groups int) error {
	const atOnce = 20
	var names []string
	for len(names) < topics {
		for range atOnce {
			names = append(names, c.newName())
		}
		made, err := c.admin.CreateTopics(ctx, pagePartitions, -1, nil, names[len(names)-atOnce:]...)
		if err := errors.Join(err, made.Error()); err != nil {
			return fmt.Errorf("creating topics: %w", err)
		}
	}
	if _, err := c.topic(ctx, 1); err != nil { // Once this one serves, so do those before it.
		return err
	}
	for group := range groups {
		commits := kadm.Offsets{}
		for _, topic := range names[2*group:][:2] {
			for partition := range int32(pagePartitions) {
				commits.AddOffset(topic, partition, 0, -1)
			}
		}
		if err := c.admin.CommitAllOffsets(ctx, c.newName(), commits); err != nil {
			return fmt.Errorf("committing offsets: %w", err)
		}
	}
	return nil
}

// timePageData asks side by side for the two replies that the first view is made of.
func timePageData(ctx context.Context, url string, groups int) (time.Duration, error) {
	began := time.Now()
	asking, ctx := errgroup.WithContext(ctx)
	for _, path := range []string{"api/cluster", "api/groups"} {
		asking.Go(func() error {
			req, err := http.NewRequestWithContext(ctx, http.MethodGet, url+path, nil)
			if err != nil {
				return err
			}
			resp, err := http.DefaultClient.Do(req)
			if err != nil {
				return err
			}
			defer resp.Body.Close()
			body, err := io.ReadAll(resp.Body)
			if text := string(body); !strings.Contains(text, `"warning":""`) || path == "api/groups" && strings.Count(text, `"lag_partial":false`) != groups {
				return errors.Join(err, fmt.Errorf("%s is not whole: it ends with %s", path, text[max(0, len(text)-300):]))
			}
			return err
		})
	}
	err := asking.Wait()
	return time.Since(began), err
}

// timeFirstView runs from the request for the page, in a browser that has started, until it shows its topics and groups.
func timeFirstView(ctx context.Context, chromium, url string, groups int) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	ctx, stop := chromedp.NewExecAllocator(ctx, append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(chromium), chromedp.DisableGPU, chromedp.WSURLReadTimeout(time.Minute), chromedp.Flag("no-sandbox", os.Geteuid() == 0),
		chromedp.Flag("disable-component-update", true), chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))...)
	defer stop()
	ctx, closeTab := chromedp.NewContext(ctx)
	defer closeTab()
	if err := chromedp.Do(ctx, chromedp.Navigate(url+"healthz")); err != nil {
		return 0, err
	}
	began := time.Now()
	if err := chromedp.Do(ctx, chromedp.Navigate(url)); err != nil {
		return 0, err
	}
	shown := fmt.Sprintf(`Boolean(document.querySelector('h2 a[href="#/topics"]')) && document.querySelector('h2 a[href="#/groups"]')?.textContent.replace(/\D/g, "") === "%d"`, groups)
	_, err := chromedp.Run(ctx, chromedp.Poll[bool](shown, chromedp.WithPollingTimeout(time.Minute)))
	return time.Since(began), err
}
