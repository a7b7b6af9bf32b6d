package discover

import (
	"net"
	"net/http"
	"time"
)

// metadataLimit bounds a whole reading of a metadata service, retries included.
const metadataLimit = 20 * time.Second

// metadataClient uses no proxy, which would answer for its own machine, and follows no redirect.
func metadataClient() *http.Client {
	return &http.Client{
		Transport:     &http.Transport{DialContext: (&net.Dialer{Timeout: 2 * time.Second}).DialContext},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Timeout:       5 * time.Second,
	}
}
