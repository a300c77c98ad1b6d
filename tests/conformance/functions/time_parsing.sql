-- The letters of Java's patterns, read strictly and leniently.
SELECT s, p,
  TO_TIMESTAMP(s, p) AS stamp, UNIX_TIMESTAMP(s, p) AS seconds
FROM (VALUES
  ('5 Mar 24 3:04 PM', 'd MMM yy h:mm a'),
  ('20240305150405123', 'yyyyMMddHHmmssSSS'),
  ('2024-03-05T15:04:05.123Z', 'yyyy-MM-dd''T''HH:mm:ss.SSSX'),
  ('2024/3/5', 'yyyy/MM/dd'),
  ('2024/03/05 tail', 'yyyy/MM/dd'),
  ('2024-03-05T15:04:05.12', 'yyyy-MM-dd''T''HH:mm:ss.SSS'),
  ('2024/03', 'yyyy/MM'),
  ('15:04', 'HH:mm')) AS t (s, p);
