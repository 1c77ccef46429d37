package zookeeper

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/go-zookeeper/zk"

	"github.com/ottla/ottla/protocol"
)

// CheckLogin reports what is wrong with the login and SetACL.
func (c *Config) CheckLogin() error {
	switch {
	case (c.User == "") != (c.Password == ""):
		return errors.New("zookeeper.digest.username and zookeeper.digest.password go together; set both or neither")
	case strings.Contains(c.User, ":"):
		return errors.New("zookeeper.digest.username has a colon, which ZooKeeper would take for the start of the password; choose another name")
	case c.SetACL && c.User == "":
		return errors.New("zookeeper.set.acl needs a login to ZooKeeper to give the znodes to; set zookeeper.digest.username and zookeeper.digest.password")
	}
	return nil
}

// acl returns the permissions of the znodes that the store makes.
func (c *Config) acl() []zk.ACL {
	if c.SetACL {
		return zk.DigestACL(zk.PermAll, c.User, c.Password)
	}
	return zk.WorldACL(zk.PermAll)
}

// CheckSecrets returns an error if other machines could read or change credentials and ACLs
// that were kept in the store, unless the configuration allows that. It does no I/O.
func (s *Store) CheckSecrets() error {
	remote := slices.IndexFunc(s.servers, func(server string) bool { return !isLoopback(server) })
	if remote < 0 || s.config.SetACL || s.config.AllowOpen {
		return nil
	}
	return fmt.Errorf("anyone who reaches ZooKeeper at %s could read and change the credentials and ACLs kept there; "+
		"set zookeeper.digest.username and zookeeper.digest.password, and do not turn zookeeper.set.acl off, "+
		"or set zookeeper.allow.open=true if only the brokers can reach it: %w", s.servers[remote], protocol.ErrPolicyViolation)
}

// isLoopback looks no name up, as the answer could change while the broker runs.
func isLoopback(server string) bool {
	host, _, _ := net.SplitHostPort(server)
	address, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && address.Unmap().IsLoopback()
}

// explainRefusal adds the fix to ZooKeeper's word that the session may not use a znode.
func (c *Config) explainRefusal(err error) error {
	switch {
	case !errors.Is(err, zk.ErrNoAuth):
		return err
	case c.User == "":
		return fmt.Errorf("its znodes need a login; set zookeeper.digest.username and zookeeper.digest.password as on the other nodes: %w", err)
	}
	return fmt.Errorf("its znodes are not open to the user %q with this password; correct zookeeper.digest.username or zookeeper.digest.password: %w", c.User, err)
}

// restrict takes away what everyone may do with a znode and those below it. ZooKeeper's permissions are not
// inherited. A parent comes first, so that no stranger can add a child behind the walk.
func (c *client) restrict(path string) error {
	err := c.call(func() error {
		acl, _, err := c.conn.GetACL(path)
		isWorld := func(entry zk.ACL) bool { return entry.Scheme == "world" }
		if err != nil || !slices.ContainsFunc(acl, isWorld) {
			return err
		}
		_, err = c.conn.SetACL(path, append(slices.DeleteFunc(acl, isWorld), c.acl...), anyVersion)
		return err
	})
	var names []string
	if err == nil {
		names, _, err = c.children(path)
	}
	if errors.Is(err, zk.ErrNoNode) {
		return nil // Another node has deleted an old write.
	} else if err != nil {
		return fmt.Errorf("set the ACL of %s: %w", path, err)
	}
	for _, name := range names {
		if err := c.restrict(path + "/" + name); err != nil {
			return err
		}
	}
	return nil
}
