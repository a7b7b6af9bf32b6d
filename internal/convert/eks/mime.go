package eks

import (
	"cmp"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"mime/quotedprintable"
	"net/mail"
	"regexp"
	"strings"

	"github.com/plumbline-cni/plumbline/internal/convert/eks/shell"
	"github.com/plumbline-cni/plumbline/internal/document"
)

const (
	configMediaType = "application/" + configGroup
	// maxUnpacked bounds what one node's user data unpacks to, in all. EC2 takes 16 KB.
	maxUnpacked = document.MaxBytes
)

var mimeStart = regexp.MustCompile(`(?i)^\s*([a-z-]+:.*\n([ \t].*\n)*){0,8}content-type:\s*multipart/`)

// multipart reads the parts. nodeadm takes only those of its own type at the top, and cloud-init the rest at any depth.
func (u *userData) multipart(t shell.Text, depth int) {
	body := strings.TrimLeft(t.Body, " \t\r\n")
	t = t.Part(body, 1+strings.Count(t.Body[:len(t.Body)-len(body)], "\n"), 1)
	message, err := mail.ReadMessage(strings.NewReader(t.Body))
	if err != nil {
		u.problems.Addf(t.Start, "leave an empty line between the header and the first boundary", "the MIME header cannot be read")
		return
	}
	u.parts(t, message.Header.Get("Content-Type"), message.Body, depth)
}

func (u *userData) parts(t shell.Text, contentType string, body io.Reader, depth int) {
	const deepest = 4
	_, parameters, err := mime.ParseMediaType(contentType)
	boundary := parameters["boundary"]
	if err != nil || boundary == "" || depth > deepest {
		u.problems.Addf(t.Start, `write Content-Type: multipart/mixed; boundary="BOUNDARY", and nest it at most four deep`, "the MIME parts cannot be told apart")
		return
	}
	// The library gives no offsets, so each part is looked up in the text, from the end of the one before.
	rest, line := t.Body, 1
	for parts := multipart.NewReader(body, boundary); ; {
		part, err := parts.NextRawPart()
		if err == io.EOF { //nolint:errorlint // a wrapped EOF is a missing boundary
			return
		}
		var content []byte
		if err == nil {
			content, err = io.ReadAll(part)
		}
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			u.problems.Addf(t.At(1+strings.Count(strings.TrimRight(t.Body, "\r\n"), "\n"), 1),
				"write or copy it again, or end it with the line "+document.Quote("--"+boundary+"--"), "the MIME parts end without their closing boundary: the file is cut off")
			return
		} else if err != nil {
			u.problems.Addf(t.At(line, 1), "start each part with its Content-Type and an empty line", "the MIME part that follows cannot be read")
			return
		}
		_, after, _ := strings.Cut(rest, "--"+boundary)
		start := len(rest) - len(after) + max(0, strings.Index(after, "\n"+string(content))+1)
		line += strings.Count(rest[:start], "\n")
		text := t.Part(string(content), line, 1)
		end := min(start+len(content), len(rest))
		rest, line = rest[end:], line+strings.Count(rest[start:end], "\n")
		u.part(text, part, depth)
	}
}

func (u *userData) part(t shell.Text, part *multipart.Part, depth int) {
	contentType := cmp.Or(part.Header.Get("Content-Type"), "text/plain")
	mediaType, _, _ := mime.ParseMediaType(contentType)
	if strings.HasPrefix(mediaType, "multipart/") {
		u.parts(t, contentType, strings.NewReader(t.Body), depth+1)
		return
	}
	if strings.EqualFold(part.Header.Get("Content-Transfer-Encoding"), "quoted-printable") {
		if plain, err := io.ReadAll(quotedprintable.NewReader(strings.NewReader(t.Body))); err == nil {
			t.Body, t.Packed = string(plain), true
		}
	}
	t, ok := u.unpack(t)
	switch {
	case !ok:
	case mediaType == configMediaType && depth == 0:
		u.configs = append(u.configs, u.parseConfigs(t)...)
	case mimeStart.MatchString(t.Body):
		u.multipart(t, depth+1)
	case strings.HasPrefix(t.Body, cloudConfigMark) || mediaType == "text/cloud-config":
		u.cloudConfig(t)
	case isScript(t.Body) || strings.HasPrefix(mediaType, "text/x-shellscript") || mediaType == "text/cloud-boothook":
		u.script(t)
	case strings.Contains(t.Body, configGroup+"/"):
		u.ignored(t.Start, "nodeadm reads a NodeConfig only from a part of type "+configMediaType+" that is not nested in another")
	}
}

// unpack takes off base64 and gzip, which are told by content.
func (u *userData) unpack(t shell.Text) (shell.Text, bool) {
	const mostLayers = 4
	data := []byte(t.Body)
	for range mostLayers {
		inner, wrapped := document.FromBase64(data)
		if document.IsGzip(data) {
			var err error
			if inner, err = document.Gunzip(data, int64(maxUnpacked-u.unpacked)); err != nil {
				u.problems.Addf(t.Start, "write or copy it again", "the gzip data is cut off or damaged: %v", err)
				return t, false
			}
		} else if !wrapped {
			break
		}
		if u.unpacked += len(inner); u.unpacked > maxUnpacked {
			u.problems.Addf(t.Start, "check that it is the right file", "the user data unpacks to more than the limit of %d MB", maxUnpacked>>20)
			return t, false
		}
		data, t.Packed = inner, true
	}
	t.Body = strings.TrimPrefix(string(data), "\ufeff")
	return t, true
}
