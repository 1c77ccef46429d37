package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ottla/ottla/broker"
	"github.com/ottla/ottla/cmd/ottla/internal/web"
)

func brokerCommand() *cobra.Command {
	var (
		cfg       broker.Config
		file      string
		zookeeper string
		overrides []string
		page      pageFlags
		registry  brokerRegistry
	)
	cmd := &cobra.Command{
		Use:   "broker",
		Short: "Run a broker until it is interrupted",
		Long: `Run a broker until it is interrupted.

Once it serves, it prints "ready ADDRESS[,ADDRESS...]" on standard output. Logs
go to standard error. Settings have Kafka's names.`,
		Example: "  ottla broker --data ./data --set num.partitions=6\n  ottla broker --nodes 3 --http 127.0.0.1:8080",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if cfg.Nodes < 1 {
				return fmt.Errorf("--nodes is %d; a cluster has at least one node", cfg.Nodes)
			}
			cfg.Properties, err = loadSettings(file, nil)
			if err != nil {
				return err
			}
			cfg.Settings, err = loadSettings("", overrides)
			if err != nil {
				return err
			}
			if zookeeper != "" {
				cfg.Settings["zookeeper.connect"] = zookeeper
			}
			cfg.Logger = newLogger(cmd, slog.LevelInfo)
			pageCfg, err := registry.configure(cmd, page, cfg.Logger)
			if err != nil {
				return err
			}
			return runBroker(cmd, cfg, pageCfg, &registry)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&cfg.Listen, "listen", "", "`address` to serve on; port 0 picks a free one (default: the listeners setting, or 127.0.0.1:9092)")
	flags.StringVar(&cfg.DataDir, "data", "", "`directory` for topics and offsets (default: keep nothing after a stop)")
	flags.IntVar(&cfg.Nodes, "nodes", 1, "`number` of nodes, on consecutive ports")
	flags.StringVar(&zookeeper, "zookeeper", "", "join other processes through the ZooKeeper at `HOST:PORT[,...][/CHROOT]`")
	flags.StringVar(&file, "config", "", "a server.properties `file`")
	flags.StringArrayVar(&overrides, "set", nil, "one setting as `key=value`, over the file's; may be repeated")
	page.register(cmd, "")
	registry.addTo(cmd)
	return cmd
}

func runBroker(cmd *cobra.Command, cfg broker.Config, pageCfg *web.Config, registry *brokerRegistry) (err error) {
	ctx := cmd.Context()
	var b *broker.Broker
	if pageCfg != nil {
		var page *web.Server
		b, page, err = startWithPage(ctx, cfg, *pageCfg)
		if err == nil {
			defer page.Close() // It closes last, so that /readyz tells of the shutdown.
		}
	} else {
		b, err = broker.New(cfg)
		if err == nil {
			err = b.Start(ctx)
		}
	}
	if err != nil {
		return unlessInterrupted(ctx, err)
	}
	defer registry.stop()
	err = registry.start(ctx, b)
	if err == nil {
		_, err = fmt.Fprintln(cmd.OutOrStdout(), "ready", strings.Join(b.Addrs(), ","))
	}
	if err == nil {
		err = unlessInterrupted(ctx, b.Wait(ctx))
	}
	// There is no deadline, as a large flush takes what it takes, and a second signal cuts it short.
	if stopErr := b.Shutdown(context.WithoutCancel(ctx)); !errors.Is(err, stopErr) {
		err = errors.Join(err, stopErr)
	}
	return err
}

// unlessInterrupted drops an error that only says that the user asked to stop.
func unlessInterrupted(ctx context.Context, err error) error {
	if ctx.Err() != nil && (errors.Is(err, ctx.Err()) || errors.Is(err, context.Cause(ctx))) {
		return nil
	}
	return err
}
