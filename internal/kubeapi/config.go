// Package kubeapi is a small client for the Kubernetes API. It takes credentials
// and transport from client-go, and leaves the objects to its callers, who
// declare only the fields that they read.
//
// TLS is always verified, no redirect is followed, and no error holds a token.
package kubeapi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"github.com/plumbline-cni/plumbline/internal/version"
)

const dialLimit = 5 * time.Second

// A Config says where the API server is, and who asks it: a kubeconfig; else a
// CA, with Server and Token; else the pod's service account.
type Config struct {
	Kubeconfig string
	// Server is a URL. It wins over the kubeconfig's and the pod's.
	Server string
	// CA is PEM.
	CA []byte
	// Token is called for each request, so it should keep what is costly to make.
	Token func(context.Context) (string, error)
}

// client-go logs what a credential plugin printed, and that can be a token.
var silence = sync.OnceFunc(func() { klog.SetSlogLogger(slog.New(slog.DiscardHandler)) })

// New returns a client. It contacts nothing.
func New(c Config) (*Client, error) {
	silence()
	config, err := c.load()
	if err != nil {
		return nil, err
	}
	config.Host = cmp.Or(c.Server, config.Host)
	server, err := ParseServer(config.Host)
	if err != nil {
		return nil, err
	}
	if config.Insecure {
		return nil, fmt.Errorf("%s sets insecure-skip-tls-verify, and Plumbline always verifies the API server\n\t"+
			"give the cluster's certificate-authority instead", c.Kubeconfig)
	}
	config.Host = server.String()
	config.UserAgent = "plumbline/" + version.String()
	config.Dial = (&net.Dialer{Timeout: dialLimit, KeepAlive: 30 * time.Second}).DialContext
	client := &Client{server: server, token: c.Token}
	if config.ExecProvider != nil {
		client.plugin = config.ExecProvider.Command
	}
	if client.web, err = webClient(config); err == nil {
		client.anonymous, err = webClient(rest.AnonymousClientConfig(config))
	}
	if err != nil {
		return nil, fmt.Errorf("cannot use the CA or the credentials for %s: %w", server, err)
	}
	return client, nil
}

// ParseServer reads an API server's URL. A bare host stands for https.
func ParseServer(text string) (*url.URL, error) {
	if !strings.Contains(text, "://") {
		text = "https://" + text
	}
	server, err := url.Parse(text)
	switch {
	case err != nil || server.Hostname() == "" || server.User != nil || server.RawQuery != "":
		return nil, errors.New("the API server's address is not a plain URL\n\twrite one like https://api.example.com:6443")
	case server.Scheme != "https":
		return nil, fmt.Errorf("the API server's address %s is not https, and Plumbline always verifies the API server\n\tuse its https address", server)
	}
	return server, nil
}

func (c Config) load() (*rest.Config, error) {
	switch {
	case c.Kubeconfig != "":
		return loadKubeconfig(c.Kubeconfig, c.Server)
	case c.CA != nil:
		return &rest.Config{TLSClientConfig: rest.TLSClientConfig{CAData: c.CA}}, nil
	}
	config, err := rest.InClusterConfig()
	if err != nil {
		return nil, fmt.Errorf("find the pod's service account: %w\n\toutside a pod, give --kubeconfig", err)
	}
	return config, nil
}

func loadKubeconfig(path, server string) (*rest.Config, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("read the kubeconfig: %w", err)
	}
	file, err := clientcmd.Load(data)
	if err != nil { // which may quote the file, secrets and all
		return nil, fmt.Errorf("%s is not a kubeconfig\n\tsee what kubectl --kubeconfig %[1]s config view says of it", path)
	}
	for _, user := range file.AuthInfos {
		user.LocationOfOrigin = path
	}
	for _, cluster := range file.Clusters {
		cluster.LocationOfOrigin = path
	}
	if err := clientcmd.ResolveLocalPaths(file); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	var overrides clientcmd.ConfigOverrides
	overrides.ClusterInfo.Server = server
	config, err := clientcmd.NewNonInteractiveClientConfig(*file, "", &overrides, nil).ClientConfig()
	switch {
	case clientcmd.IsEmptyConfig(err):
		return nil, fmt.Errorf("%s names no cluster\n\tset its current-context", path)
	case err != nil:
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if config.ExecProvider != nil {
		config.ExecProvider.StdinUnavailable = true
	}
	return config, nil
}

func webClient(config *rest.Config) (*http.Client, error) {
	transport, err := rest.TransportFor(config)
	return &http.Client{
		Transport:     transport,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}, err
}
