-- The spellings that a cast from a string accepts.
SELECT s,
  TRY_CAST(s AS DATE) AS d, TRY_CAST(s AS TIME(3)) AS tm, TRY_CAST(s AS TIMESTAMP(1)) AS ts, TRY_CAST(s AS TINYINT) AS tiny, TRY_CAST(s AS FLOAT) AS f,
  TRY_CAST(s AS DECIMAL(4, 1)) AS n, TRY_CAST(s AS BOOLEAN) AS b, TO_TIMESTAMP(s) AS stamp
FROM (VALUES
  ('2024'),
  ('2024-3'),
  (' 2024-03-01 '),
  ('2024-03-01 1:2:3'),
  ('2024-03-01 12:30'),
  ('2024-03-01 24:00:00'),
  ('12:30'),
  ('12:30:15.678'),
  ('7'),
  ('.5'),
  ('-'),
  ('128'),
  ('1e2'),
  ('NaN'),
  ('no'),
  ('0x10'),
  ('1969-12-31 23:59:59.999')) AS t (s);
