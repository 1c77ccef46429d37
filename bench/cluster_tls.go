package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"os"
	"path/filepath"

	"github.com/ottla/ottla/interop/kafkatest"
)

// secured is the way to a cluster's TLS listener.
type secured struct {
	tlsAddrs []string
	tls      *tls.Config
	caFile   string
}

// startClusterWithTLS is startCluster with a second listener, for TLS.
func (e *env) startClusterWithTLS(ctx context.Context) (*cluster, error) {
	dir, err := e.tempDir()
	if err != nil {
		return nil, err
	}
	if err := kafkatest.MakeStores(ctx, dir); err != nil {
		return nil, err
	}
	s := secured{tls: &tls.Config{RootCAs: x509.NewCertPool()}, caFile: filepath.Join(dir, "ca.pem")}
	ca, err := os.ReadFile(s.caFile)
	if err != nil {
		return nil, err
	}
	s.tls.RootCAs.AppendCertsFromPEM(ca)
	settings := map[string]string{
		"ssl.keystore.type": "PKCS12", "ssl.keystore.location": filepath.Join(dir, "server.p12"), "ssl.keystore.password": kafkatest.StorePassword,
	}
	start := e.startOttlaWithTLS
	if e.kafka {
		start = e.startKafkaWithTLS
	}
	c, addr, err := start(ctx, settings)
	if err != nil {
		return nil, err
	}
	s.tlsAddrs = []string{addr}
	c.secured = s
	return c, nil
}

func (e *env) startKafkaWithTLS(ctx context.Context, settings map[string]string) (_ *cluster, tlsAddr string, err error) {
	listener := &kafkatest.Listener{Protocol: "SSL"}
	k, err := kafkatest.Start(ctx, kafkatest.Config{Settings: settings, Production: !e.quick, Listeners: map[string]*kafkatest.Listener{"SSL": listener}})
	if err != nil {
		return nil, "", err
	}
	c, err := e.adopt("Apache Kafka "+kafkatest.Version, k.Addrs(), k.Node(0).PID(), k.Close)
	return c, listener.Addr, err
}

func (e *env) startOttlaWithTLS(ctx context.Context, settings map[string]string) (_ *cluster, tlsAddr string, err error) {
	addrs, err := kafkatest.FreeAddrs(2)
	if err != nil {
		return nil, "", err
	}
	args := []string{"--listen", addrs[0], "--set", "listeners=PLAINTEXT://" + addrs[0] + ",SSL://" + addrs[1]}
	for name, value := range settings {
		args = append(args, "--set", name+"="+value)
	}
	c, err := e.startOttla(ctx, args...)
	return c, addrs[1], err
}
