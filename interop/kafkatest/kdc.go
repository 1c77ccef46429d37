package kafkatest

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/ottla/ottla/interop/child"
)

// KDC is MIT's, on loopback. Its files are in one directory, and it looks nothing up in DNS.
type KDC struct {
	// ConfFile names Addr, which serves both TCP and UDP.
	Addr, UDPOnlyAddr string

	dir     string
	process *child.Process
}

// StartKDC serves new realms from dir. The first is the default one, and has localhost.
func StartKDC(ctx context.Context, dir string, realms ...string) (*KDC, error) {
	addrs, err := FreeAddrs(2)
	if err != nil {
		return nil, err
	}
	k := &KDC{Addr: addrs[0], UDPOnlyAddr: addrs[1], dir: dir}
	conf := fmt.Sprintf(`[libdefaults]
default_realm = %[1]s
dns_lookup_kdc = false
dns_lookup_realm = false
dns_canonicalize_hostname = false
rdns = false
[domain_realm]
localhost = %[1]s
[kdcdefaults]
kdc_listen = %[2]s,%[4]s
kdc_tcp_listen = %[2]s
[logging]
default = FILE:%[3]s/kdc.log
[realms]
`, realms[0], k.Addr, dir, k.UDPOnlyAddr)
	args := []string{"-n"}
	for _, realm := range realms {
		conf += fmt.Sprintf("%[1]s = {\nkdc = %[2]s\ndatabase_name = %[3]s/%[1]s\nkey_stash_file = %[3]s/%[1]s.stash\nmax_renewable_life = 1d\n}\n", realm, k.Addr, dir)
		args = append(args, "-r", realm)
	}
	if err := os.WriteFile(k.ConfFile(), []byte(conf), 0o600); err != nil {
		return nil, err
	}
	for _, realm := range realms {
		if _, err := k.Run(ctx, "", "kdb5_util", "-r", realm, "-P", "master-secret", "create", "-s"); err != nil {
			return nil, fmt.Errorf("%w; interop/run installs MIT's Kerberos", err)
		}
	}
	k.process, err = child.Start(k.command("krb5kdc", args...))
	if err != nil {
		return nil, err
	}
	return k, k.awaitReady(ctx)
}

func (k *KDC) awaitReady(ctx context.Context) error {
	for !bytes.Contains(k.Log(), []byte("commencing operation")) {
		select {
		case <-k.process.Done():
			return fmt.Errorf("the KDC ended while starting:\n%s", k.Log())
		case <-ctx.Done():
			k.Close()
			return fmt.Errorf("waiting for the KDC: %w", context.Cause(ctx))
		case <-time.After(10 * time.Millisecond):
		}
	}
	return nil
}

// ConfFile returns the krb5.conf, for clients and for the KDC itself.
func (k *KDC) ConfFile() string { return filepath.Join(k.dir, "krb5.conf") }

// Log returns what the KDC has logged.
func (k *KDC) Log() []byte {
	log, _ := os.ReadFile(filepath.Join(k.dir, "kdc.log")) // It is missing only at the start.
	return log
}

// Admin runs commands of kadmin.local, one on each line, in the KDC's directory.
func (k *KDC) Admin(ctx context.Context, realm, commands string) error {
	for line := range strings.Lines(strings.TrimSpace(commands)) {
		if _, err := k.Run(ctx, "", "kadmin.local", append([]string{"-r", realm}, strings.Fields(line)...)...); err != nil {
			return fmt.Errorf("%s: %w", line, err)
		}
	}
	return nil
}

// Run runs one of MIT's programs in the KDC's directory, and returns its standard output.
func (k *KDC) Run(ctx context.Context, stdin, program string, args ...string) (string, error) {
	cmd := k.command(program, args...)
	cmd.Stdin = strings.NewReader(stdin)
	return child.Output(ctx, cmd)
}

func (k *KDC) command(program string, args ...string) *exec.Cmd {
	if _, err := exec.LookPath(program); err != nil {
		program = filepath.Join("/usr/sbin", program) // Only root has that on its path.
	}
	cmd := exec.Command(program, args...)
	cmd.Dir = k.dir
	cmd.Env = append(os.Environ(), "KRB5_CONFIG="+k.ConfFile(), "KRB5_KDC_PROFILE="+os.DevNull, "KRB5CCNAME=FILE:"+filepath.Join(k.dir, "tickets"))
	return cmd
}

// Close ends the KDC.
func (k *KDC) Close() { k.process.Kill() }
